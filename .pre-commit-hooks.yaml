- id: graphlint
  name: graphlint
  description: Check exported and compiled models. Needs no torch, and loads nothing.
  entry: graphlint check --no-lower
  language: python
  files: (?i)(\.(pt2|b?pte|tosa|etrecord|h|hh|hpp|hxx|c|cc|cpp|cxx)|etrecord\.bin|_vela\.tflite)$
  require_serial: true
- id: graphlint-lower
  name: graphlint (lowering)
  description: Build and judge the models that ship, in the project's own environment.
  entry: graphlint check --all-models
  always_run: true
  language: system
  files: \.pt2$
  require_serial: true
