//! The library service: verified preflights, their runs, and derivations.

mod cells;
mod derivations;
mod export;
mod flights;
mod import;
mod lease;
mod recipes;
mod slots;

use preflight_proto::v1::{library_service_server::LibraryService, *};
use preflight_rpc::status::invalid;
use preflight_store::{self as store, EntryKey, PageRequest, RecipeKey, RecordKey, Store, entry};
use tonic::{Request, Response, Status};

use crate::{derivations::key_of, lease::Claim};

const MAX_QUERY_BYTES: usize = 1024;
/// Recipes and events are long, and a page must fit in one message.
const MAX_RECIPES_IN_A_PAGE: i32 = 100;
const MAX_EVENTS_IN_A_PAGE: i32 = 50;

type Reply<T> = Result<Response<T>, Status>;

/// The library, over any store.
pub struct Library {
    store: Box<dyn Store>,
}

impl Library {
    /// A library that keeps its state in `store`.
    pub fn new(store: impl Store) -> Self {
        Self { store: Box::new(store) }
    }

    /// Makes one small call to the store, to learn whether it can be used.
    pub async fn probe(&self) -> store::Result<()> {
        self.store.slot(String::new()).await.map(drop)
    }
}

#[tonic::async_trait]
impl LibraryService for Library {
    async fn record_run(&self, request: Request<RecordRunRequest>) -> Reply<RecordRunResponse> {
        let RecordRunRequest { entry, run, learn } = request.into_inner();
        let entry = entry.filter(|entry| !entry::fingerprint(entry).is_empty()).ok_or_else(|| lacks("fingerprint"))?;
        let mut run = run.filter(|run| !run.id.is_empty()).ok_or_else(|| lacks("run id"))?;
        run.end_time.get_or_insert_with(preflight_rpc::convert::now);
        let lesson =
            learn.filter(|_| entry::passed(&run)).map(|it| (it, entry.recipe.clone(), run.derivation_id.clone()));
        let name = self.store.record_run(entry, run).await.map_err(failed)?;
        if let Some((subject, text, derivation_id)) = lesson {
            self.learn(subject, text, derivation_id).await?;
        }
        Ok(Response::new(RecordRunResponse { name: name.unwrap_or_default() }))
    }

    async fn get_entry(&self, request: Request<GetEntryRequest>) -> Reply<GetEntryResponse> {
        let key = request.into_inner().key.ok_or_else(|| lacks("name or fingerprint"))?;
        // Asked first, since a failure that is recorded after the entry was read would be in neither.
        let doubt_time = match &key {
            EntryKey::Fingerprint(fingerprint) => self.doubt(fingerprint).await?,
            EntryKey::Name(_) => None,
        };
        let entry = self.store.entry(key.clone()).await.map_err(failed)?;
        let (EntryKey::Name(key) | EntryKey::Fingerprint(key)) = key;
        let entry = entry.ok_or_else(|| no_entry(&key))?;
        Ok(Response::new(GetEntryResponse { entry: Some(entry), doubt_time }))
    }

    async fn list_entries(&self, request: Request<ListEntriesRequest>) -> Reply<ListEntriesResponse> {
        let ListEntriesRequest { query, page_size, page_token } = request.into_inner();
        let page = self.store.entries(short(query)?, page(page_size, &page_token)?).await.map_err(failed)?;
        Ok(Response::new(ListEntriesResponse { entries: page.items, next_page_token: token(page.next) }))
    }

    async fn delete_entry(&self, request: Request<DeleteEntryRequest>) -> Reply<DeleteEntryResponse> {
        let name = request.into_inner().name;
        let found = self.store.delete_entry(name.clone()).await.map_err(failed)?;
        found.then(|| Response::new(DeleteEntryResponse {})).ok_or_else(|| no_entry(&name))
    }

    async fn list_shapes(&self, _: Request<ListShapesRequest>) -> Reply<ListShapesResponse> {
        Ok(Response::new(ListShapesResponse { shapes: self.store.shapes().await.map_err(failed)? }))
    }

    async fn open_derivation(&self, request: Request<OpenDerivationRequest>) -> Reply<OpenDerivationResponse> {
        Ok(Response::new(OpenDerivationResponse { record: Some(self.open(request.into_inner()).await?) }))
    }

    async fn record_repeats(&self, request: Request<RecordRepeatsRequest>) -> Reply<RecordRepeatsResponse> {
        Ok(Response::new(RecordRepeatsResponse { recorded: self.repeat(request.into_inner().repeats).await? }))
    }

    async fn save_derivation(&self, request: Request<SaveDerivationRequest>) -> Reply<SaveDerivationResponse> {
        let SaveDerivationRequest { derivation, lease } = request.into_inner();
        let derivation = derivation.ok_or_else(|| lacks("derivation"))?;
        let claim = Claim::read(lease).ok_or_else(|| lacks("lease"))?;
        Ok(Response::new(SaveDerivationResponse { record: Some(self.save(derivation, claim).await?) }))
    }

    async fn claim_derivation(&self, request: Request<ClaimDerivationRequest>) -> Reply<ClaimDerivationResponse> {
        let claim = Claim::read(request.into_inner().lease).ok_or_else(|| lacks("lease"))?;
        Ok(Response::new(ClaimDerivationResponse { record: self.claim(claim).await? }))
    }

    async fn load_derivation(&self, request: Request<LoadDerivationRequest>) -> Reply<LoadDerivationResponse> {
        let key = request.into_inner().key.ok_or_else(|| lacks("id or request id"))?;
        Ok(Response::new(LoadDerivationResponse { record: Some(self.load(key).await?) }))
    }

    async fn scan_derivations(&self, request: Request<ScanDerivationsRequest>) -> Reply<ScanDerivationsResponse> {
        let ScanDerivationsRequest { page_size, page_token } = request.into_inner();
        let page = self.store.records(page(page_size, &page_token)?).await.map_err(failed)?;
        let (mut derivations, now) = (Vec::new(), self.store.now().await.map_err(failed)?);
        for mut record in page.items {
            if lease::abandoned(&record, now).is_some() {
                record = store::record::summary(&self.load(key_of(&record)).await?);
            }
            derivations.extend(record.derivation);
        }
        Ok(Response::new(ScanDerivationsResponse { derivations, next_page_token: token(page.next) }))
    }

    async fn flag_cancellation(&self, request: Request<FlagCancellationRequest>) -> Reply<FlagCancellationResponse> {
        self.amend(RecordKey::Id(request.into_inner().id), |record, _| lease::flagged(record)).await?;
        Ok(Response::new(FlagCancellationResponse {}))
    }

    async fn board_flight(&self, request: Request<BoardFlightRequest>) -> Reply<BoardFlightResponse> {
        Ok(Response::new(BoardFlightResponse { flight: self.board(request.into_inner()).await? }))
    }

    async fn save_flight(&self, request: Request<SaveFlightRequest>) -> Reply<SaveFlightResponse> {
        Ok(Response::new(SaveFlightResponse { flight: Some(self.report(request.into_inner()).await?) }))
    }

    async fn leave_flights(&self, request: Request<LeaveFlightsRequest>) -> Reply<LeaveFlightsResponse> {
        Ok(Response::new(LeaveFlightsResponse { flights: self.leave(request.into_inner()).await? }))
    }

    async fn claim_chips(&self, request: Request<ClaimChipsRequest>) -> Reply<ClaimChipsResponse> {
        self.queue(request.into_inner()).await.map(Response::new)
    }

    async fn get_recipe(&self, request: Request<GetRecipeRequest>) -> Reply<GetRecipeResponse> {
        let key = request.into_inner().key.ok_or_else(|| lacks("name or subject"))?;
        let recipe = self.store.recipe(key.clone()).await.map_err(failed)?;
        let (RecipeKey::Name(name) | RecipeKey::Subject(RecipeSubject { program: name, .. })) = key;
        Ok(Response::new(GetRecipeResponse { recipe: Some(recipe.ok_or_else(|| recipes::missing(&name))?) }))
    }

    async fn list_recipes(&self, request: Request<ListRecipesRequest>) -> Reply<ListRecipesResponse> {
        let ListRecipesRequest { page_size, page_token } = request.into_inner();
        let page =
            self.store.recipes(page(page_size.min(MAX_RECIPES_IN_A_PAGE), &page_token)?).await.map_err(failed)?;
        Ok(Response::new(ListRecipesResponse { recipes: page.items, next_page_token: token(page.next) }))
    }

    async fn update_recipe(&self, request: Request<UpdateRecipeRequest>) -> Reply<UpdateRecipeResponse> {
        let UpdateRecipeRequest { name, text, imported_over } = request.into_inner();
        Ok(Response::new(UpdateRecipeResponse {
            recipe: Some(self.edit(&name, &text, imported_over.as_deref()).await?),
        }))
    }

    async fn approve_recipe(&self, request: Request<ApproveRecipeRequest>) -> Reply<ApproveRecipeResponse> {
        let ApproveRecipeRequest { name, text } = request.into_inner();
        Ok(Response::new(ApproveRecipeResponse { recipe: Some(self.approve(&name, &text).await?) }))
    }

    async fn delete_recipe(&self, request: Request<DeleteRecipeRequest>) -> Reply<DeleteRecipeResponse> {
        let name = request.into_inner().name;
        let found = self.store.delete_recipe(name.clone()).await.map_err(failed)?;
        found.then(|| Response::new(DeleteRecipeResponse {})).ok_or_else(|| recipes::missing(&name))
    }

    async fn add_note(&self, request: Request<AddNoteRequest>) -> Reply<AddNoteResponse> {
        let note = request.into_inner().note.filter(|note| !note.id.is_empty()).ok_or_else(|| lacks("note id"))?;
        self.store.add_note(note).await.map_err(failed)?;
        Ok(Response::new(AddNoteResponse {}))
    }

    async fn search_notes(&self, request: Request<SearchNotesRequest>) -> Reply<SearchNotesResponse> {
        let SearchNotesRequest { query, limit } = request.into_inner();
        let notes = self.store.notes(short(query)?, page(limit, "")?.size).await.map_err(failed)?;
        Ok(Response::new(SearchNotesResponse { notes }))
    }

    async fn delete_note(&self, request: Request<DeleteNoteRequest>) -> Reply<DeleteNoteResponse> {
        let id = request.into_inner().id;
        let found = self.store.delete_note(id.clone()).await.map_err(failed)?;
        let missing = || Status::not_found(format!("there is no note {id:.80}"));
        found.then(|| Response::new(DeleteNoteResponse {})).ok_or_else(missing)
    }

    async fn append_event(&self, request: Request<AppendEventRequest>) -> Reply<AppendEventResponse> {
        let event = request.into_inner().event.filter(|event| !event.id.is_empty()).ok_or_else(|| lacks("event id"))?;
        self.store.append_event(event).await.map_err(failed)?;
        Ok(Response::new(AppendEventResponse {}))
    }

    async fn list_events(&self, request: Request<ListEventsRequest>) -> Reply<ListEventsResponse> {
        let ListEventsRequest { derivation_id, page_size, page_token } = request.into_inner();
        let page = page(page_size.min(MAX_EVENTS_IN_A_PAGE), &page_token)?;
        let page = self.store.events(derivation_id.clone(), page).await.map_err(failed)?;
        if page.items.is_empty() {
            self.load(RecordKey::Id(derivation_id)).await?;
        }
        Ok(Response::new(ListEventsResponse { events: page.items, next_page_token: token(page.next) }))
    }

    async fn export_items(&self, request: Request<ExportItemsRequest>) -> Reply<ExportItemsResponse> {
        self.export(&request.into_inner().page_token).await.map(Response::new)
    }

    async fn import_items(&self, request: Request<ImportItemsRequest>) -> Reply<ImportItemsResponse> {
        Ok(Response::new(ImportItemsResponse { results: self.import(request.into_inner().items).await? }))
    }

    async fn get_slot(&self, request: Request<GetSlotRequest>) -> Reply<GetSlotResponse> {
        let slot = self.controller_slot(&request.into_inner().key).await?;
        Ok(Response::new(GetSlotResponse { slot: slot.map(|(slot, _)| slot) }))
    }

    async fn list_slots(&self, request: Request<ListSlotsRequest>) -> Reply<ListSlotsResponse> {
        self.controller_slots(request.into_inner()).await.map(Response::new)
    }

    async fn swap_slot(&self, request: Request<SwapSlotRequest>) -> Reply<SwapSlotResponse> {
        self.swap_controller_slot(request.into_inner()).await.map(Response::new)
    }
}

fn page(size: i32, token: &str) -> Result<PageRequest, Status> {
    let size = if size == 0 { 50 } else { size.min(1000) };
    let after = Some(token).filter(|token| !token.is_empty()).map(str::parse).transpose();
    Ok(PageRequest {
        size: size.try_into().map_err(|_| invalid("page_size must not be negative"))?,
        after: after.map_err(|_| invalid("page_token is not one that an earlier page gave"))?,
    })
}

fn short(query: String) -> Result<String, Status> {
    if query.len() > MAX_QUERY_BYTES {
        return Err(invalid(format!("the query is longer than {MAX_QUERY_BYTES} bytes")));
    }
    Ok(query)
}

fn token(next: Option<i64>) -> String {
    next.map_or_default(|position| position.to_string())
}

fn lacks(what: &str) -> Status {
    invalid(format!("the request has no {what}"))
}

fn no_entry(key: &str) -> Status {
    Status::not_found(format!("the library has no preflight {key:.80}; `preflight library list` shows those it has"))
}

fn failed(error: store::Error) -> Status {
    match error {
        store::Error::Busy(_) => Status::unavailable(error.to_string()),
        _ => Status::internal(error.to_string()),
    }
}
