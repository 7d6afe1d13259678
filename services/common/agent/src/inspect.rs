//! Both ends of the tool that runs a command in the job's own image.

use preflight_model::{Step, ToolOutcome};
use preflight_proto::v1::{CheckRequest, InspectImageRequest, InspectImageResponse, Level};
use tonic::Status;

use crate::show;

const INSPECTION_BYTES: usize = 32 << 10;

/// The request to run a command in the image of a check's source.
pub fn inspection(check: &CheckRequest, command: String) -> Result<InspectImageRequest, Status> {
    if !matches!(check.level(), Level::Hardware | Level::Unspecified) {
        return Err(Status::failed_precondition("no pod may run below the hardware level"));
    }
    let CheckRequest { derivation_id, source_manifest, options, .. } = check.clone();
    Ok(InspectImageRequest { derivation_id, source_manifest, options, command })
}

/// An inspection, as the result of a tool.
pub fn inspected<T>(answer: Result<InspectImageResponse, Status>) -> ToolOutcome<T> {
    let InspectImageResponse { exit_code, output } =
        answer.map_err(|status| format!("the image cannot be inspected: {}", status.message()))?;
    let ending = exit_code.map_or("The command ran out of time.".to_owned(), |code| format!("Exit code {code}."));
    Ok(Step::Continue(format!("{ending}\n{}", show::data("the image", &output, INSPECTION_BYTES)).into()))
}
