priorseg_add_module(MultiAtlasFusion WITH_GENERIC_TESTS)

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT MultiAtlasFusion.py)
endif()
