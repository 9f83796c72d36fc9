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
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            line_length: 100
            show_overloads: false
            show_attribute_values: false
            show_bases: false
            show_source: false
            show_root_heading: true
nav:
  - index.md
  - Tutorials:
      - tutorials/distill.md
      - tutorials/forecast.md
      - tutorials/logs-to-firmware.md
      - tutorials/missions.md
  - How-to:
      - how-to/acados.md
      - how-to/backtests.md
      - how-to/check.md
      - how-to/fitting.md
      - how-to/guard.md
      - how-to/interop.md
      - how-to/long-runs.md
      - how-to/mpc.md
      - how-to/plants.md
      - how-to/proof.md
      - how-to/sensors.md
  - Reference:
      - reference/command.md
      - reference/distill.md
      - reference/files.md
      - reference/firmware.md
      - reference/fmu.md
      - reference/forecast.md
      - reference/logs.md
      - reference/missions.md
  - Methods:
      - methods/certificates.md
      - methods/fitting.md
      - methods/forecasts.md
      - methods/guarantees.md
      - methods/robust-design.md
      - methods/training.md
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
  - Project:
      - benchmarks.md
      - architecture.md
