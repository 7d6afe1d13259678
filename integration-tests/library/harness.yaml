# A recipe with a harness. A test gives it a name.
name: NAME
match:
  programs: [train.py]
harness: |
  import os
