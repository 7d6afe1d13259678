# The cluster policy of the generator and the checker: see docs/policy.md.
priorityClass: preflight-low
