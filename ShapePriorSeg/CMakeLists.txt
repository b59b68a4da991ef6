priorseg_add_module(ShapePriorSeg WITH_GENERIC_TESTS)

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ShapePriorSeg.py)
endif()
