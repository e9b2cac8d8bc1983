//! `longhold proxy-config`

use std::io::Write;

use longhold_doctor::proxy_config::{Options, generate};

use crate::options::Local;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten, next_help_heading = "The gateway's settings")]
    local: Local,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let settings = args.local.settings()?;
    settings.check()?;
    Ok(std::io::stdout().write_all(generate(&args.options, &settings)?.as_bytes())?)
}
