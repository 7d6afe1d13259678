//! Gathers from the library what a report on a derivation shows.

use preflight_agent::show::clip;
use preflight_proto::v1::{Derivation, Details, Event, ListEventsRequest, Run, load_derivation_request};
use tonic::Status;

use crate::Generator;

/// With the next, this leaves room in one message for the largest source and preflight.
const MAX_EVENTS: usize = 1000;
const MAX_EVENT_BYTES: usize = 4000;

impl Generator {
    pub(crate) async fn details(&self, derivation: &Derivation) -> Result<Details, Status> {
        let record = self.load(load_derivation_request::Key::Id(derivation.id.clone()));
        let (record, runs, events) = tokio::try_join!(record, self.runs(derivation), self.events(&derivation.id))?;
        Ok(Details { source_manifest: record.source_manifest, runs, events })
    }

    async fn runs(&self, derivation: &Derivation) -> Result<Vec<Run>, Status> {
        let Some(preflight) = &derivation.preflight else { return Ok(Vec::new()) };
        let mut runs = self.stored(&preflight.fingerprint).await?.unwrap_or_default().runs;
        for run in &mut runs {
            run.evidence.clear();
            run.verdict.iter_mut().for_each(|verdict| verdict.hosts.clear());
        }
        Ok(runs)
    }

    async fn events(&self, id: &str) -> Result<Vec<Event>, Status> {
        let (mut events, mut page_token) = (Vec::new(), String::new());
        loop {
            let request = ListEventsRequest { derivation_id: id.to_owned(), page_size: 0, page_token };
            let page = self.library.clone().list_events(request).await?.into_inner();
            let brief = |event: Event| Event { text: clip(&event.text, MAX_EVENT_BYTES), ..event };
            events.extend(page.events.into_iter().map(brief));
            page_token = page.next_page_token;
            if page_token.is_empty() || events.len() >= MAX_EVENTS {
                return Ok(events);
            }
        }
    }
}
