//! A real Kubernetes control plane with simulated accelerator nodes.
