//! Who gets a connection, and when. Writes that arrive during a commit share the next one, and its wait for the disk.

use std::{
    mem,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};

use tokio::{sync::oneshot, task::spawn_blocking};

use super::{Database, Options, schema};
use crate::{Error, Result};

/// What a write is of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writing {
    /// Entries, recipes or notes. These always reach the disk itself: a failure that a power cut lost would let an
    /// earlier pass be reused.
    Knowledge,
    /// Derivations, events or slots. See [`Options::serving`].
    History,
}

struct Write {
    writing: Writing,
    work: Box<dyn FnOnce(&Database) + Send>,
    committed: oneshot::Sender<Result<()>>,
}

pub(super) struct Turns {
    folder: PathBuf,
    pub options: Options,
    pub main: Mutex<Database>,
    /// For reads while the main connection is taken. A short command never needs to open it.
    spare: Mutex<Option<Database>>,
    waiting: Mutex<Vec<Write>>,
}

impl Turns {
    pub(super) fn open(folder: &Path, options: Options) -> Result<Arc<Self>> {
        let main = Database::open(folder, options.retention)?;
        main.heal()?;
        let (main, spare, waiting) = (main.into(), None.into(), Mutex::default());
        let turns = Arc::new(Self { folder: folder.into(), options, main, spare, waiting });
        if schema::has_long_log(folder) {
            turns.begin_emptying_log();
        }
        Ok(turns)
    }

    /// A command drafts meanwhile, and only its first write waits. If this fails, the next command tries again.
    fn begin_emptying_log(self: &Arc<Self>) {
        let (turns, (has_turn, waiting_for_turn)) = (Arc::clone(self), mpsc::channel::<()>());
        let emptying = move || {
            let database = lock(&turns.main);
            drop(has_turn);
            schema::empty_log(&database.connection)
        };
        thread::Builder::new().spawn(emptying).ok();
        waiting_for_turn.recv().ok();
    }

    pub(super) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turns = Arc::clone(self);
        let task = spawn_blocking(move || match turns.main.try_lock() {
            Ok(main) => work(&main),
            Err(_) => match &mut *lock(&turns.spare) {
                Some(spare) => work(spare),
                unopened => work(unopened.insert(Database::open(&turns.folder, turns.options.retention)?)),
            },
        });
        task.await.map_err(broken)?
    }

    /// The work is done whole or not at all, whatever becomes of the writes beside it.
    pub(super) async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        writing: Writing,
        work: impl FnOnce(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ((done, result), (committed, commit)) = (oneshot::channel(), oneshot::channel());
        let work = Box::new(move |database: &Database| drop(done.send(database.atomically(work))));
        let first = {
            let mut waiting = lock(&self.waiting);
            waiting.push(Write { writing, work, committed });
            waiting.len() == 1
        };
        if first {
            let turns = Arc::clone(self);
            spawn_blocking(move || turns.commit_waiting());
        }
        commit.await.map_err(broken)??;
        result.await.map_err(broken)?
    }

    fn commit_waiting(&self) {
        let database = lock(&self.main);
        let writes = mem::take(&mut *lock(&self.waiting));
        let knowledge = writes.iter().any(|write| write.writing == Writing::Knowledge);
        let (works, callers): (Vec<_>, Vec<_>) = writes.into_iter().map(|write| (write.work, write.committed)).unzip();
        let outcome = database.exclusively(knowledge || self.options.serving, || {
            // A full disk ends the transaction. The commit then fails, and the rest must not run outside it.
            works.into_iter().take_while(|_| !database.connection.is_autocommit()).for_each(|work| work(&database));
            Ok(())
        });
        if knowledge {
            database.mirror_changes();
        }
        drop(database);
        for caller in callers {
            let _ = caller.send(outcome.as_ref().copied().map_err(|error| match error {
                Error::Busy(cause) => Error::Busy(cause.clone()),
                Error::Database(cause) => Error::Database(cause.to_string().into()),
                other => Error::Database(other.to_string().into()),
            }));
        }
    }
}

/// A panic rolls its transaction back, so the connection is still sound.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn broken(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Database(error.into())
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn commands_that_each_write_once_keep_the_log_short() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Turns::open(folder.path(), Options::default()).unwrap();
        for number in 0..60 {
            let sql = "INSERT INTO bulks VALUES (?, zeroblob(100000))";
            open().write(Writing::History, move |database| database.execute(sql, [[number]])).await.unwrap();
            let bytes = folder.path().join("preflight.db-wal").metadata().unwrap().len();
            assert!(bytes < 2 << 20, "{bytes} bytes after {number} commands");
        }
        let count = |database: &Database| {
            Ok(database.connection.query_row("SELECT count(*) FROM bulks", [], |row| row.get::<_, i64>(0))?)
        };
        assert_eq!(open().read(count).await.unwrap(), 60);
    }

    #[tokio::test]
    async fn a_write_that_fails_is_undone_and_its_neighbours_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let turns = Turns::open(folder.path(), Options::default()).unwrap();
        let writes = [1, 10, 100].map(|amount| {
            turns.write(Writing::History, move |database| {
                database.count("test", amount)?;
                if amount == 10 { Err(Error::Busy("no".into())) } else { Ok(()) }
            })
        });
        let kept: Vec<_> = join_all(writes).await.iter().map(Result::is_ok).collect();
        assert_eq!(kept, [true, false, true]);
        assert_eq!(turns.write(Writing::History, |database| database.count("test", 0)).await.unwrap(), 101);
    }
}
