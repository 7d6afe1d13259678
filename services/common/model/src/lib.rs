//! Language models, budgets, and the loop that both agents run.
