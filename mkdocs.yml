site_name: PriorSeg
site_description: Outline a structure in a scan from a few outlined cases, on a CPU, in seconds
copyright: For research. PriorSeg is not a certified medical device.
site_dir: build/site
use_directory_urls: false # so that the pages also open as files
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
extra_css: [style.css]

theme:
  name: readthedocs # MkDocs' own, with its fonts
  highlightjs: false # which would be loaded from the network
  navigation_depth: 3
  sticky_navigation: false # which would scroll the search box out of view

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.magiclink
  - pymdownx.superfences
  - toc:
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [PriorSegCore]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            line_length: 100
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - troubleshooting.md
  - Getting started:
      - getting-started/installing.md
      - getting-started/tutorial.md
      - getting-started/which-method.md
      - getting-started/glossary.md
  - How-to guides:
      - how-to/outline-the-first-case.md
      - how-to/prepare-cases.md
      - how-to/segment-a-scan.md
      - how-to/run-a-cohort.md
      - how-to/grow-a-library.md
      - how-to/fit-a-shape.md
      - how-to/outline-from-strokes.md
      - how-to/classify-tissues.md
      - how-to/review-and-correct.md
      - how-to/correct-in-3d.md
      - how-to/measure-accuracy.md
      - how-to/combine-raters.md
      - how-to/clean-and-denoise.md
      - how-to/work-with-dicom.md
      - how-to/align-two-scans.md
      - how-to/use-python.md
      - how-to/script-slicer.md
  - Methods:
      - methods/multi-atlas.md
      - methods/learning.md
      - methods/reliability.md
      - methods/correction.md
      - methods/registration.md
      - methods/shape-models.md
      - methods/level-set.md
      - methods/atlas-em.md
      - methods/intensity.md
      - methods/random-fields.md
      - methods/completion.md
      - methods/consensus.md
      - methods/filters.md
      - methods/left-and-right.md
      - methods/papers.md
  - Reference:
      - reference/commands.md
      - reference/parameters.md
      - reference/file-formats.md
      - reference/stored-data.md
      - reference/limits.md
      - reference/benchmarks.md
  - Python API: # docs/hooks.py adds a page for each package
      - Overview: reference/api.md
  - Development:
      - development/architecture.md
      - development/packaging.md
