cmake_minimum_required(VERSION 3.20.6...3.28 FATAL_ERROR)

project(PriorSeg)

# Slicer's packaging needs public addresses. Whoever publishes the extension sets these two to the repository's.
set(PRIORSEG_HOMEPAGE "https://example.org/PriorSeg" CACHE STRING "The project's web page")
set(PRIORSEG_FILES_URL "${PRIORSEG_HOMEPAGE}/raw/main" CACHE STRING "Where the repository's files are served as they are")

set(EXTENSION_HOMEPAGE "${PRIORSEG_HOMEPAGE}")
set(EXTENSION_CONTRIBUTORS "PriorSeg contributors")
set(EXTENSION_DESCRIPTION "Segments a scan from a few outlined cases, on a CPU. For research; not a certified medical device.")
set(EXTENSION_ICONURL "${PRIORSEG_FILES_URL}/Resources/PriorSeg.png")
set(EXTENSION_SCREENSHOTURLS "${PRIORSEG_FILES_URL}/Resources/Screenshots/MultiAtlasFusion.png ${PRIORSEG_FILES_URL}/Resources/Screenshots/MRFSegment.png ${PRIORSEG_FILES_URL}/Resources/Screenshots/ShapePriorSeg.png")
set(EXTENSION_DEPENDS "NA")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE.txt")
set(EXTENSION_README_FILE "${CMAKE_CURRENT_SOURCE_DIR}/README.md")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

# Builds the module in the current folder from every file there. With a written list, a file that somebody forgot to
# add would be missing from the package without any error.
macro(priorseg_add_module name)
  file(GLOB_RECURSE scripts RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS "*.py")
  file(GLOB_RECURSE resources RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS "*")
  list(FILTER scripts EXCLUDE REGEX "(^|/)\\.")
  list(FILTER resources EXCLUDE REGEX "\\.py$|^CMakeLists\\.txt$|(^|/)\\.|__pycache__/|\\.egg-info/")
  slicerMacroBuildScriptedModule(NAME ${name} SCRIPTS ${scripts} RESOURCES ${resources} ${ARGN})
endmacro()

add_subdirectory(PriorSegCore)
add_subdirectory(MultiAtlasFusion)
add_subdirectory(MRFSegment)
add_subdirectory(ShapePriorSeg)
## NEXT_MODULE

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
