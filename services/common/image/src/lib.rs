//! Builds a sandbox image and publishes it to ECR.
