site_name: gpcontrol
site_dir: build/site
use_directory_urls: false  # The pages then open from the folder, with no server.
theme:
  name: readthedocs
  highlightjs: false  # It would come from the network. Pygments colours the listings instead.
  navigation_depth: 3
extra_css: [style.css]
hooks: [tools/manual/hooks.py]
markdown_extensions:
  - pymdownx.highlight: {css_class: codehilite}
  - pymdownx.superfences
  - toc: {permalink: true}
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      custom_templates: tools/manual/templates
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            members: false  # Each page lists the members that are public.
            merge_init_into_class: true
            separate_signature: true
            line_length: 100
            show_overloads: false
            show_attribute_values: false
            show_bases: false
            show_source: false
            show_root_heading: true
nav:
  - Start here: index.md
  - Tutorials:
      - tutorials/distill.md
      - tutorials/missions.md
      - tutorials/forecast.md
      - tutorials/logs-to-firmware.md
  - How-to:
      - how-to/plants.md
      - how-to/logs.md
      - how-to/fitting.md
      - how-to/backtests.md
      - how-to/mpc.md
      - how-to/missions.md
      - how-to/sensors.md
      - how-to/interop.md
      - how-to/acados.md
      - how-to/certificate.md
      - how-to/proof.md
      - how-to/firmware.md
      - how-to/check.md
      - how-to/guard.md
      - how-to/long-runs.md
  - Reference:
      - reference/glossary.md
      - reference/limits.md
      - reference/command.md
      - reference/firmware.md
      - reference/readings.md
      - reference/fmu.md
      - reference/equations.md
      - reference/logs.md
      - reference/forecast.md
      - reference/adapters.md
      - reference/files.md
  - Python interface:
      - reference/api/index.md
      - reference/api/plants.md
      - reference/api/mpc.md
      - reference/api/missions.md
      - reference/api/distill.md
      - reference/api/controller.md
      - reference/api/certificate.md
      - reference/api/proof.md
      - reference/api/logs.md
      - reference/api/models.md
      - reference/api/forecast.md
      - reference/api/learning.md
      - reference/api/kernels.md
      - reference/api/interop.md
  - Methods:
      - methods/guarantees.md
      - methods/certificates.md
      - methods/mpc.md
      - methods/robust-design.md
      - methods/training.md
      - methods/observer.md
      - methods/check.md
      - methods/proof.md
      - methods/forecasts.md
      - methods/fitting.md
  - Project:
      - benchmarks.md
      - architecture.md
