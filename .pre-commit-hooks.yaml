- id: graphlint
  name: graphlint
  description: Check exported and compiled models. Needs no torch, and loads nothing.
  entry: graphlint check --no-lower
  language: python
  files: (?i)(\.(pt2|b?pte|tosa|etrecord|h|hh|hpp|hxx|c|cc|cpp|cxx)|etrecord\.bin|_vela\.tflite)$
  require_serial: true
- id: graphlint-lower
  name: graphlint (lowering)
  description: Check models in the project's own environment, for --target and --fix.
  entry: graphlint check
  language: system
  files: \.pt2$
  require_serial: true
