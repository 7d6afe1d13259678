//! Runs on the test cluster, and the ways that they fail.
