//! The controller: watches jobs, gates them in Kueue, and monitors the cluster.
