//! Sandbox images: contexts, builders and ECR.
