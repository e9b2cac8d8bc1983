#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> std::process::ExitCode {
    crate::note("error: this command is not built yet");
    std::process::ExitCode::from(2)
}
