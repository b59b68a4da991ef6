priorseg_add_module(MRFSegment WITH_GENERIC_TESTS)

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT MRFSegment.py)
endif()
