site_name: jaxgrid
site_description: Stiff power-grid dynamics as a JAX function
site_dir: build/site
strict: true
validation:
  anchors: warn
  omitted_files: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

hooks: [docs/equations.py, docs/models_hook.py]
exclude_docs: "*.py"

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_", "^__call__$", "^__getitem__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Grids:
      - networks.md
      - simulation.md
      - protection.md
      - sweeps.md
      - gradients.md
      - control.md
      - screening.md
      - modes.md
      - calibration.md
  - Models:
      - models.md
      - psse-models.md
      - devices.md
      - block-diagrams.md
  - Learning:
      - surrogates.md
      - wide-surrogates.md
      - frequency-study.md
      - recordings.md
      - identification.md
      - known-equations.md
      - learned-devices.md
      - equivalents.md
  - Figures:
      - validation.md
      - performance.md
      - surrogate-results.md
      - identification-results.md
  - About:
      - limits.md
      - architecture.md
      - credits.md
  - API reference:
      - api/cases.md
      - api/simulation.md
      - api/analysis.md
      - api/learning.md
      - api/devices.md
      - api/psse.md
      - api/dae.md
