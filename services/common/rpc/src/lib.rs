//! Serving, clients, retries, trace propagation and proto conversions.
