//! The checker service: checks, runs and judges a candidate preflight.
