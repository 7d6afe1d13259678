//! What to do about one preflight or recipe, given its version on each side and when they last agreed.

/// Where it is, and in which version.
#[derive(Debug, Clone, Copy)]
pub struct Sides<'a> {
    pub here: Option<&'a str>,
    pub there: Option<&'a str>,
    pub agreed: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Agreed,
    Pull,
    Push,
    /// Each side has changed it in its own way.
    Diverged,
    DeletedHere,
    DeletedThere,
}

/// A deletion counts only if the other side has not changed since: a change always wins over one.
pub fn decide(Sides { here, there, agreed }: Sides<'_>) -> Step {
    match (here, there) {
        _ if here == there => Step::Agreed,
        (None, _) if there == agreed => Step::DeletedHere,
        (_, None) if here == agreed => Step::DeletedThere,
        (None, _) => Step::Pull,
        (_, None) => Step::Push,
        _ if here == agreed => Step::Pull,
        _ if there == agreed => Step::Push,
        _ => Step::Diverged,
    }
}

#[cfg(test)]
mod tests {
    use super::{Step::*, *};

    #[test]
    fn only_what_one_side_left_alone_is_replaced_or_deleted() {
        let version = |letter| Some(letter).filter(|letter| *letter != "-");
        for (case, expected) in [
            ("a a -", Agreed),
            ("b b a", Agreed),
            ("a - -", Push),
            ("- a -", Pull),
            ("b a a", Push),
            ("a b a", Pull),
            ("a b -", Diverged),
            ("b c a", Diverged),
            ("- a a", DeletedHere),
            ("a - a", DeletedThere),
            ("- b a", Pull),
            ("b - a", Push),
        ] {
            let [here, there, agreed] = [0, 2, 4].map(|at| version(&case[at..=at]));
            assert_eq!(decide(Sides { here, there, agreed }), expected, "here, there, agreed: {case}");
        }
    }
}
