"""The Ray Jobs API: each submission becomes a MultisliceJob, made with the caller's own token."""
