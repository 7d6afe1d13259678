//! Turns what a run showed into a verdict, with no I/O.
