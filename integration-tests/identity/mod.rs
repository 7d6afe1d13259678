//! Who may call what, with the RBAC of `deploy` on a real API server, and each role in a process of its own.

mod benchmarks;
mod certificates;
mod clients;
mod rig;
mod rights;
