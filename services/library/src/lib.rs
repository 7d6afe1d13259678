//! The library service: verified preflights, their runs, and derivations.
