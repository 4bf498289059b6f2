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
  - Overview: index.md
  - With a model:
      - models.md
      - onnx.md
      - pytorch.md
      - precision.md
      - state.md
      - padding.md
      - networks.md
      - graphs.md
      - branches.md
      - execution.md
  - With a formula:
      - tutorial.md
      - language.md
      - jit: jit.md
      - operators.md
      - ragged.md
      - attention.md
      - gradients.md
      - autoschedule.md
      - tuning.md
      - schedules.md
      - bounds.md
      - extern.md
      - from-tvm.md
  - With a chip:
      - accelerators.md
      - tensorize.md
      - transfers.md
      - gpu.md
      - cuda.md
      - tensor-cores.md
  - Reference:
      - api.md
      - examples/index.md
      - performance.md
      - reliability.md
      - runtime.md
      - math.md
      - script.md
      - shipping.md
      - saving.md
      - changelog.md
  - Contributing:
      - contributing.md
      - architecture.md
      - lowering.md
