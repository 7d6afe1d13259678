//! The judge, from logs and statuses to verdicts.

mod blame;
mod case;
mod cases;
mod logs;
mod proof;
mod run;
mod setup;
mod waiting;
