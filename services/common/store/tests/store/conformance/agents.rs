//! Recipes, notes and events.

use preflight_proto::v1::{Event, LearnedRecipe, Note, RecipeSubject};
use preflight_store::{PageRequest, RecipeKey, Store};

pub async fn a_subject_has_one_recipe_which_changes_only_from_what_was_read(store: &dyn Store) {
    let subject = |program: &str| RecipeSubject { image: "lab/train".into(), program: program.into() };
    let recipe = |name: &str, program, text: &str| LearnedRecipe {
        name: name.into(),
        subject: Some(subject(program)),
        text: text.into(),
        ..Default::default()
    };
    let (first, second, other) = (recipe("a", "a.py", "1"), recipe("renamed", "a.py", "2"), recipe("b", "b.py", "1"));
    for (read, new, written) in [
        (None, &first, true),
        (None, &second, false),
        (None, &recipe("a", "b.py", "1"), false),
        (None, &other, true),
        (Some(&first), &recipe("b", "a.py", "2"), false),
        (Some(&first), &second, true),
        (Some(&first), &recipe("a", "a.py", "3"), false),
    ] {
        assert_eq!(store.swap_recipe(read.cloned(), new.clone()).await.unwrap(), written, "{new:?}");
    }
    assert_eq!(store.recipe(RecipeKey::Subject(subject("a.py"))).await.unwrap().as_ref(), Some(&second));
    assert_eq!(store.recipe(RecipeKey::Name("a".into())).await.unwrap(), None);
    assert_eq!(store.recipes(PageRequest { size: 9, after: None }).await.unwrap().items, [other, second]);

    assert!(store.delete_recipe("b".into()).await.unwrap() && !store.delete_recipe("b".into()).await.unwrap());
    assert_eq!(store.recipe(RecipeKey::Subject(subject("b.py"))).await.unwrap(), None);
}

pub async fn notes_are_ranked_and_a_query_is_only_words(store: &dyn Store) {
    let texts = ["Stub the tokenizer; --max_steps counts", "Stub the logger", "Use bf16", "Mind JAX", "Pin it"];
    for (id, text) in ["a", "b", "c", "d", "e", "a"].into_iter().zip(texts.into_iter().cycle()) {
        store.add_note(Note { id: id.into(), text: text.into(), ..Note::default() }).await.unwrap();
    }
    let found = async |query: &str, most| {
        store.notes(query.into(), most).await.unwrap().into_iter().map(|note| note.id).collect::<String>()
    };
    assert_eq!(found("STUB tokenizer", 9).await, "ab");
    assert_eq!(found("logger stub", 1).await, "b");
    assert_eq!(found("\"steps* NOT (", 9).await, "a");
    assert_eq!(found("counting tokenizers", 9).await, "a");
    assert_eq!(found("*", 9).await, "");
    assert_eq!(found("", 9).await, "edcba");

    assert!(store.delete_note("a".into()).await.unwrap() && !store.delete_note("a".into()).await.unwrap());
    assert_eq!(found("stub tokenizer", 9).await, "b");
}

pub async fn events_keep_their_order_and_their_derivation(store: &dyn Store) {
    let event = |id: &str, of: &str| Event { id: id.into(), derivation_id: of.into(), ..Event::default() };
    for (id, of) in [("z", "one"), ("y", "two"), ("z", "one"), ("x", "one"), ("w", "one")] {
        store.append_event(event(id, of)).await.unwrap();
    }
    let first = store.events("one".into(), PageRequest { size: 2, after: None }).await.unwrap();
    let rest = store.events("one".into(), PageRequest { size: 2, after: first.next }).await.unwrap();
    assert_eq!([first.items, rest.items].concat(), ["z", "x", "w"].map(|id| event(id, "one")));
    assert_eq!(rest.next, None);
}
