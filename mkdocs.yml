site_name: tenloom
site_dir: build/site
use_directory_urls: false # So that it can be read from the disk.
hooks: [tools/site_pages.py]
watch: [README.md, examples]

theme:
  name: material
  font: false # Nothing is fetched, at build time or by the reader.
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: examples/*

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - from-tvm.md
      - examples/index.md
  - Models:
      - models.md
      - onnx.md
      - pytorch.md
      - state.md
      - padding.md
      - precision.md
      - networks.md
  - Kernels:
      - language.md
      - schedules.md
      - bounds.md
      - ragged.md
      - attention.md
      - operators.md
      - gradients.md
      - extern.md
  - Automatic:
      - jit: jit.md
      - autoschedule.md
      - tuning.md
      - graphs.md
      - branches.md
      - execution.md
  - Hardware:
      - gpu.md
      - cuda.md
      - tensor-cores.md
      - tensorize.md
      - accelerators.md
      - transfers.md
  - Reference:
      - api.md
      - performance.md
      - reliability.md
      - runtime.md
      - math.md
      - script.md
      - shipping.md
      - saving.md
      - changelog.md
  - Inside:
      - architecture.md
      - lowering.md
      - contributing.md
