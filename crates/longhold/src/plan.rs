//! `longhold plan`

use std::io::Write;

use longhold_doctor::plan::{Options, Plan};

use crate::options::Local;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten, next_help_heading = "The gateway's settings")]
    local: Local,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let plan = Plan::new(&args.options, &args.local.settings()?)?;
    std::io::stdout().write_all(plan.render().as_bytes())?;
    anyhow::ensure!(plan.fits(), "holds would be cut; shorten them, or raise the timeout");
    Ok(())
}
