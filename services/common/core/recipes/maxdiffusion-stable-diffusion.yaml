name: maxdiffusion-stable-diffusion
match:
  programs:
    - '(src\.)?maxdiffusion\.(train|train_sdxl|dreambooth\.train_dreambooth)'
    - '(.*/)?maxdiffusion/(train|train_sdxl|dreambooth/train_dreambooth)\.py'
style: assignments
unavailable: >-
  MaxDiffusion has synthetic data only for Wan and Flux. Its Stable Diffusion trainers compile a different step for each
  type of dataset, and always save a checkpoint
