//! The agents' prompts.

const GENERATOR: &str = include_str!("generator.md");
const CHECKER: &str = include_str!("checker.md");

/// What fills a prompt's placeholders.
#[derive(Debug, Clone, Copy)]
pub struct Facts<'a> {
    /// Where preflights run.
    pub namespace: &'a str,
    /// The account that they run as.
    pub service_account: &'a str,
    /// What the agent's shell can do.
    pub sandbox: &'a str,
}

/// The generator's standing instructions, with the operator's own prose.
pub fn generator(facts: Facts<'_>, policy: &str) -> String {
    let policy = Some(policy.trim_end()).filter(|policy| !policy.is_empty()).unwrap_or("None is given.");
    // Last, so that the operator's text stays as it was written.
    fill(GENERATOR, facts).replace("{{CLUSTER_POLICY_RULES}}", policy)
}

/// The checker's standing instructions.
pub fn checker(facts: Facts<'_>) -> String {
    fill(CHECKER, facts)
}

fn fill(prompt: &str, facts: Facts<'_>) -> String {
    prompt
        .replace("{{NAMESPACE}}", facts.namespace)
        .replace("{{SERVICE_ACCOUNT}}", facts.service_account)
        .replace("{{SANDBOX}}", facts.sandbox)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FACTS: Facts<'_> = Facts { namespace: "smoke", service_account: "runner", sandbox: "It has no network." };

    #[test]
    fn no_placeholder_is_left() {
        for prompt in [generator(FACTS, ""), checker(FACTS)] {
            assert!(!prompt.contains("{{") && !prompt.contains("}}"), "{prompt}");
            assert!(["smoke", "runner", FACTS.sandbox].iter().all(|fact| prompt.contains(fact)));
        }
    }

    #[test]
    fn the_operators_policy_is_spliced_in_as_written() {
        assert!(generator(FACTS, "Keep {{NAMESPACE}} and $1.\n\n").ends_with("policy\nKeep {{NAMESPACE}} and $1.\n"));
    }
}
