site_name: jaxgrid
site_description: Stiff power-grid dynamics as a JAX function
site_dir: build/site

theme:
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_", "^__call__$", "^__getitem__$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Tutorial: index.md
  - coming-from.md
  - How to simulate:
      - networks.md
      - simulation.md
      - loads.md
      - protection.md
      - planning.md
      - screening.md
      - command-line.md
      - sweeps.md
      - gradients.md
      - modes.md
      - calibration.md
      - control.md
      - devices.md
      - block-diagrams.md
  - How to learn models:
      - surrogates.md
      - wide-surrogates.md
      - recordings.md
      - identification.md
      - known-equations.md
      - learned-devices.md
      - equivalents.md
  - Reference:
      - models.md
      - psse-models.md
      - model-reference.md
      - limits.md
      - api/cases.md
      - api/simulation.md
      - api/planning.md
      - api/analysis.md
      - api/learning.md
      - api/devices.md
      - api/dae.md
  - Explanation:
      - architecture.md
      - validation.md
      - performance.md
      - frequency-study.md
      - surrogate-results.md
      - identification-results.md
      - credits.md
