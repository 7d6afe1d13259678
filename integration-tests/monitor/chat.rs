//! Chat, on a real library.

use preflight_controller::chat::{self, Chat, Notice, Webhook};
use preflight_library::Library;
use preflight_rpc::{LibraryClient, Services};
use preflight_store::Sqlite;
use preflight_testbed::process::{block_on, eventually, scratch};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

use super::channel::{Channel, Service};

struct Rig {
    channel: Channel,
    library: LibraryClient,
    _folder: TempDir,
}

impl Rig {
    fn new(service: Service) -> Self {
        let folder = scratch();
        let library = Library::new(Sqlite::open(folder.path()).unwrap());
        let library = block_on(async { Services::default().library(library).into_channel().library() });
        Self { channel: Channel::open(service), library, _folder: folder }
    }

    /// It leads until the handle is dropped.
    fn leader(&self) -> (Chat, AbortOnDropHandle<()>) {
        let (chat, courier) = chat::open(Some(Webhook::parse(&self.channel.url).unwrap()), self.library.clone());
        block_on(async { (chat, AbortOnDropHandle::new(tokio::spawn(async move { courier.run().await }))) })
    }

    fn outbox(&self) -> usize {
        let state = preflight_controller::state::State::new(self.library.clone());
        block_on(async move { state.list::<serde_json::Value>("chat/outbox/").await.unwrap().len() })
    }
}

fn notice(subject: &str, line: &str) -> Notice {
    Notice { key: subject.into(), headline: "Rejected".into(), subject: subject.into(), lines: vec![line.into()] }
}

#[test]
fn a_burst_of_hostile_notices_is_posted_whole_and_within_each_services_limits() {
    let rigs = [Service::GoogleChat, Service::Slack].map(Rig::new);
    let leaders = rigs.each_ref().map(Rig::leader);
    for (chat, _) in &leaders {
        chat.say(notice("hostile", "<!channel> <users/all> <https://a.example|b> &amp; \"\\ ```"));
        chat.say(notice("long", &"<é>".repeat(100_000)));
        (0..200).for_each(|number| chat.say(notice(&format!("job-{number}"), "It crashed")));
    }
    let [google, slack] = rigs.each_ref().map(|rig| rig.channel.hears("`job-199`"));
    for said in [&google, &slack] {
        assert!((0..200).all(|number| said.matches(&format!("`job-{number}`")).count() == 1), "{said}");
    }
    assert!(google.contains("‹!channel› ‹users/all› ‹https://a.example|b› &amp; \"\\ '''"), "{google}");
    assert!(slack.contains("<!channel> <users/all> <https://a.example|b> &amp; \"\\ '''"), "{slack}");
}

#[test]
fn a_new_leader_says_what_the_old_one_had_not_and_nothing_that_it_had() {
    let rig = Rig::new(Service::Slack);
    let (chat, leading) = rig.leader();
    chat.say(notice("first", ""));
    chat.say(notice("first", "again"));
    rig.channel.hears("first");

    // The old leader is kept waiting, so what comes next stays in the outbox.
    rig.channel.answer_next(&[(429, Some(600))]);
    chat.say(notice("held", ""));
    eventually("the channel is busy", || rig.channel.requests() == 2);
    chat.say(notice("second", ""));
    eventually("it is filed", || rig.outbox() == 1);
    drop(leading);

    let rig = Rig { channel: Channel::open(Service::Slack), ..rig };
    let (chat, _leading) = rig.leader();
    ["first", "held", "second", "third"].into_iter().for_each(|subject| chat.say(notice(subject, "")));
    assert_eq!(rig.channel.hears("third"), "*Rejected* `second`\n\n*Rejected* `third`");
}

#[test]
fn only_what_was_surely_not_posted_is_sent_again_and_no_sooner_than_asked() {
    let rig = Rig::new(Service::GoogleChat);
    let (chat, _leading) = rig.leader();
    for (index, status) in [504, 404, 307].into_iter().enumerate() {
        rig.channel.answer_next(&[(status, None)]);
        chat.say(notice(&status.to_string(), ""));
        eventually("it is tried", || rig.channel.requests() == index + 1);
    }
    rig.channel.answer_next(&[(429, Some(3))]);
    chat.say(notice("patient", ""));
    assert_eq!((rig.channel.hears("patient").as_str(), rig.channel.requests()), ("*Rejected* `patient`", 5));
}
