site_name: jaxgen
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
strict: true
validation:
  anchors: warn
nav:
  - index.md
  - Methods: [allelic.md, allelic-rates.md, allelic-cohorts.md, eqtl.md, eqtl-groups.md, eqtl-alleles.md, eqtl-trans.md, eqtl-finemap.md, states.md, livi.md, pathways.md]
  - Results: [interpreting.md, reports.md]
  - Running: [inputs.md, runs.md, scale.md, migrating.md]
  - Extending:
      - extending.md
      - extending-screens.md
      - extending-eqtl.md
      - extending-autoencoders.md
      - extending-livi.md
      - extending-pathways.md
      - python.md
      - architecture.md
  - API:
      - api.md
      - api/allelic.md
      - api/eqtl.md
      - api/states.md
      - api/livi.md
      - api/pathways.md
      - api/custom.md
      - api/stats.md
      - api/nn.md
      - api/io.md
      - api/plot.md
      - api/report.md
      - api/engine.md
  - Evidence: [benchmarks.md, papers.md]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
