//! The connections that calls share, each call sent without waiting for those before it.
//!
//! The `redis` crate's own manager keeps a connection that has timed out, or whose server has become a replica. After
//! a cut-off or a failover that connection never works again, so here any such error ends them all.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use jiff::Timestamp;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ErrorKind, FromRedisValue, InfoDict, RedisError, RedisResult, Script,
    ToRedisArgs, aio::MultiplexedConnection,
};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use crate::{Error, Result};

const FORMAT: i64 = 1;
const LUA: &str = concat!(
    include_str!("lua/things.lua"),
    include_str!("lua/entries.lua"),
    include_str!("lua/records.lua"),
    include_str!("lua/agents.lua"),
    include_str!("lua/slots.lua"),
    include_str!("lua/main.lua"),
);
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(LUA));
/// How long one reading of Redis's clock serves, which is also the most that it can be off by.
const CLOCK_SERVES: Duration = Duration::from_millis(250);

/// Redis reads about 16 kB from each connection, and then waits for the disk. Over a single one, only a few records
/// would share each wait.
const LANES: usize = 32;
const RECORDS_A_LANE: usize = 2;

/// A connection, once one is needed. Each call that uses the lane holds a clone, so the count of clones is its load.
type Lane = Arc<Mutex<Option<Arc<MultiplexedConnection>>>>;

/// A call of one of the script's functions. Further arguments may be added.
pub(super) fn call(function: &str, arguments: impl ToRedisArgs) -> Cmd {
    let mut command = redis::cmd("EVALSHA");
    command.arg(SCRIPT.get_hash()).arg(0).arg(FORMAT).arg(function).arg(arguments);
    command
}

pub(super) struct Link {
    client: Client,
    timeout: Duration,
    lanes: [Lane; LANES],
    clock: std::sync::Mutex<Option<Reading>>,
}

#[derive(Clone, Copy)]
struct Reading {
    asked: Instant,
    answered: Instant,
    time: Timestamp,
}

impl Link {
    pub(super) fn new(client: Client, timeout: Duration) -> Self {
        Self { client, timeout, lanes: Default::default(), clock: None.into() }
    }

    pub(super) async fn send<T: FromRedisValue>(&self, command: Cmd) -> Result<T> {
        self.using(&self.lanes[0], |mut connection| async move { command.query_async(&mut connection).await }).await
    }

    /// For the write of a record, of which there may be thousands a second.
    pub(super) async fn send_abreast<T: FromRedisValue>(&self, command: Cmd) -> Result<T> {
        let lane = self.lanes.iter().min_by_key(|lane| Arc::strong_count(lane).max(RECORDS_A_LANE));
        let lane = Arc::clone(lane.unwrap_or(&self.lanes[0]));
        self.using(&lane, |mut connection| async move { command.query_async(&mut connection).await }).await
    }

    /// Redis runs them in order, and they share its waits for the disk.
    pub(super) async fn send_all<T: FromRedisValue>(&self, commands: Vec<Cmd>) -> Result<Vec<T>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let mut pipeline = redis::pipe();
        for command in commands {
            pipeline.add_command(command);
        }
        self.using(&self.lanes[0], |mut connection| async move { pipeline.query_async(&mut connection).await }).await
    }

    pub(super) async fn now(&self) -> Result<Timestamp> {
        let known = self.clock.lock().ok().and_then(|clock| *clock);
        if let Some(reading) = known.filter(|reading| reading.asked.elapsed() < CLOCK_SERVES) {
            return Ok(reading.time + reading.answered.elapsed());
        }
        let asked = Instant::now();
        let (seconds, microseconds): (i64, i32) = self.send(redis::cmd("TIME")).await?;
        let time = Timestamp::new(seconds, microseconds * 1000).map_err(|error| Error::Database(error.into()))?;
        if let Ok(mut clock) = self.clock.lock() {
            *clock = Some(Reading { asked, answered: Instant::now(), time });
        }
        Ok(time)
    }

    async fn using<T, F>(&self, lane: &Lane, work: impl FnOnce(MultiplexedConnection) -> F) -> Result<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let mut used = None;
        let attempt = async {
            let connection = used.insert(self.connection(lane).await?);
            work(MultiplexedConnection::clone(connection)).await.map_err(|error| self.explain(error))
        };
        let result = timeout(self.timeout, attempt).await;
        let result = result.unwrap_or_else(|_| Err(self.busy(format!("no answer in {:?}", self.timeout))));
        // Whoever holds the lock for longer than a moment is already connecting anew.
        if let (Err(Error::Busy(_)), Some(used)) = (&result, used)
            && lane.try_lock().is_ok_and(|current| current.as_ref().is_some_and(|it| Arc::ptr_eq(it, &used)))
        {
            self.lanes.iter().filter_map(|lane| lane.try_lock().ok()).for_each(|mut current| *current = None);
        }
        result
    }

    async fn connection(&self, lane: &Lane) -> Result<Arc<MultiplexedConnection>> {
        let mut current = lane.lock().await;
        if let Some(connection) = &*current {
            return Ok(Arc::clone(connection));
        }
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connecting = self.client.get_multiplexed_async_connection_with_config(&config);
        let mut connection = connecting.await.map_err(|error| self.explain(error))?;
        let loading = redis::cmd("SCRIPT").arg("LOAD").arg(LUA).exec_async(&mut connection).await;
        loading.map_err(|error| self.explain(error))?;
        // A user may well lack the right to ask.
        if Arc::ptr_eq(lane, &self.lanes[0])
            && let Ok(info) = redis::cmd("INFO").query_async(&mut connection).await
        {
            vet(&info)?;
        }
        Ok(Arc::clone(current.insert(Arc::new(connection))))
    }

    fn busy(&self, cause: String) -> Error {
        Error::Busy(format!("Redis at {}: {cause}", self.client.get_connection_info().addr()))
    }

    fn explain(&self, error: RedisError) -> Error {
        let first = error.clone().into_server_errors().and_then(|errors| Some(errors.first()?.1.clone()));
        let error = first.map_or(error, RedisError::from);
        match (error.kind(), error.code().unwrap_or_default()) {
            (_, "FORMAT") => {
                Error::Newer { found: error.detail().and_then(|it| it.parse().ok()).unwrap_or(i64::MAX), known: FORMAT }
            }
            (ErrorKind::AuthenticationFailed, _) | (_, "NOAUTH" | "WRONGPASS") => {
                Error::Unfit("it refused the user or the password; check --redis-url and --redis-password-file".into())
            }
            (_, "NOPERM") => Error::Unfit(format!("its user lacks a right: {error}")),
            (ErrorKind::Io | ErrorKind::Parse, _)
            | (_, "LOADING" | "BUSY" | "NOSCRIPT" | "READONLY" | "MASTERDOWN" | "NOREPLICAS" | "MISCONF" | "OOM") => {
                self.busy(error.to_string())
            }
            _ => Error::Database(error.into()),
        }
    }
}

/// Refuses a server that would lose or scatter the library, and warns of one that a restart could set back.
fn vet(info: &InfoDict) -> Result<()> {
    let setting = |name| info.get::<String>(name).unwrap_or_default();
    if setting("cluster_enabled") == "1" {
        return Err(Error::Unfit("it is in cluster mode, and the library needs a single primary".into()));
    }
    if setting("maxmemory_policy").starts_with("allkeys") && setting("maxmemory") != "0" {
        return Err(Error::Unfit("it evicts keys when it is full; set its maxmemory-policy to noeviction".into()));
    }
    if setting("aof_enabled") == "0" {
        tracing::warn!("Redis keeps no append-only file, so a restart loses writes; set appendonly and appendfsync");
    }
    Ok(())
}
