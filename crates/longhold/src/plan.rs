//! `longhold plan`

use std::io::Write;

use clap::error::ErrorKind;
use longhold_doctor::plan::{Options, Plan};

use crate::options::Local;

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if holds would be cut, and 2 if it could not plan.")]
pub struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten, next_help_heading = "The gateway's settings")]
    local: Local,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let plan = args.local.settings().and_then(|settings| Plan::new(&args.options, &settings));
    // So that a script never takes a mistyped name for a stack that cuts.
    let plan = plan.unwrap_or_else(|error| {
        clap::Error::raw(ErrorKind::InvalidValue, format!("{error:#}\n")).exit()
    });
    std::io::stdout().write_all(plan.render().as_bytes())?;
    anyhow::ensure!(plan.fits(), "holds would be cut; shorten them, or raise the timeout");
    Ok(())
}
