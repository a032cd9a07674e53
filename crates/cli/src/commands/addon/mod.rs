//! `careen addon`.

mod approve;
mod selection;

use careen_addons::{FetchPolicy, Installed, Installer, Plan, PlanOptions, Release, Sources, Stage, Waiting};
use careen_api::addon::{Addon, ObjectName};
use careen_components::Settings;
use careen_core::{Failure, Reporter, Result};
use careen_kube::{Client, Connection};
use itertools::Itertools;
use serde_json::json;

use super::question::ask;
use crate::args::addon::{Addons, Changes, Command, Common, Consent};
use crate::output;

pub(super) async fn run(command: Command, reporter: &Reporter) -> Result<()> {
    match command {
        Command::Plan(changes) => {
            let addons = selection::with_sources(&changes.addons, reporter)?;
            let (_, plan) = plan(&addons, &changes, reporter).await?;
            output::data(&changes.common.output, &plan, || plan.to_string())
        }
        Command::Apply { changes, consent } => {
            let addons = selection::with_sources(&changes.addons, reporter)?;
            let (installer, plan) = plan(&addons, &changes, reporter).await?;
            if addons.iter().any(|addon| addon.plan_only) {
                reporter.note("The file sets dryRun, so nothing is applied");
                return output::data(&changes.common.output, &plan, || plan.to_string());
            }
            carry_out(&installer, &plan, &consent, &changes.common, reporter).await
        }
        Command::Permissions { addons, service_account, common } => {
            permissions(&selection::with_sources(&addons, reporter)?, service_account.as_ref(), &common, reporter).await
        }
        Command::Approve(arguments) => approve::run(&arguments, reporter).await,
        Command::List(common) => {
            let installed = Installer::new(connect(&common).await?).list(reporter).await?;
            output::data(&common.output, &installed, || table(&installed))
        }
        Command::Rollback { addons, to_revision, consent, common } => {
            let [addon] = &selection::named(&addons, reporter)?[..] else {
                return Err(Failure::bad_input("the file has several add-ons").hint("name the one to roll back"));
            };
            let installer = Installer::new(connect(&common).await?);
            let release = installer.prepare_rollback(&addon.name, to_revision, &installer.catalog().await?).await?;
            let plan = installer.plan(vec![release], PlanOptions::default()).await?;
            carry_out(&installer, &plan, &consent, &common, reporter).await
        }
        Command::Remove { addons, consent, common } => remove(&addons, &consent, &common, reporter).await,
    }
}

fn connection(common: &Common) -> Connection {
    let Common { kubeconfig, context, as_user, as_groups, .. } = common;
    let (kubeconfig, context) = (kubeconfig.clone(), context.clone());
    Connection { kubeconfig, context, as_user: as_user.clone(), as_groups: as_groups.clone() }
}

async fn connect(common: &Common) -> Result<Client> {
    connection(common).require().await
}

async fn prepare(addons: &[Addon], client: Option<&Client>, reporter: &Reporter) -> Result<Vec<Release>> {
    let sources = Sources::new(FetchPolicy::TRUSTED, Settings::from_env()?);
    let fetching = sources.fetch(addons, client, reporter);
    let Some(installer) = client.cloned().map(Installer::new) else {
        return careen_addons::preview(&fetching.await?, &Default::default()).await;
    };
    // What is wrong with the input is said first, even if the cluster is away too.
    let (fetched, catalog) = tokio::join!(fetching, installer.catalog());
    installer.prepare(&fetched?, &catalog?).await
}

async fn plan(addons: &[Addon], changes: &Changes, reporter: &Reporter) -> Result<(Installer, Plan)> {
    let client = connect(&changes.common).await?;
    let releases = prepare(addons, Some(&client), reporter).await?;
    let installer = Installer::new(client);
    let plan = installer.plan(releases, PlanOptions { take_ownership: changes.take_ownership, show_new: changes.full });
    let plan = plan.await?;
    Ok((installer, plan))
}

async fn remove(addons: &Addons, consent: &Consent, common: &Common, reporter: &Reporter) -> Result<()> {
    let addons = selection::named(addons, reporter)?;
    let installer = Installer::new(connect(common).await?);
    let (catalog, mut releases) = (installer.catalog().await?, Vec::new());
    for Addon { name, spec, .. } in addons.iter().rev() {
        match installer.prepare_removal(name, &spec.also_prune, &catalog).await? {
            Some(release) => releases.push(release),
            None => reporter.note(format!("There is no add-on named {name}, so nothing to remove")),
        }
    }
    let plan = installer.plan(releases, PlanOptions::default()).await?;
    if addons.iter().any(|addon| addon.plan_only) {
        reporter.note("The file sets dryRun, so nothing is removed");
        return output::data(&common.output, &plan, || plan.to_string());
    }
    carry_out(&installer, &plan, consent, common, reporter).await
}

async fn carry_out(
    installer: &Installer,
    plan: &Plan,
    consent: &Consent,
    common: &Common,
    reporter: &Reporter,
) -> Result<()> {
    output::data(&common.output, plan, || plan.to_string())?;
    if !plan.is_empty() && !consent.yes {
        ask()?;
    }
    installer.apply(plan, Waiting { for_health: !consent.no_wait, timeout: consent.timeout.0 }, reporter).await?;
    if !plan.is_empty() {
        reporter.note("Done");
    }
    Ok(())
}

async fn permissions(
    addons: &[Addon],
    account: Option<&ObjectName>,
    common: &Common,
    reporter: &Reporter,
) -> Result<()> {
    let client = connection(common).client().await?;
    if client.is_none() {
        reporter.warn(
            "with no cluster to ask, this is for a first install, and guesses the resource names of unknown kinds",
        );
    }
    let releases = prepare(addons, client.as_ref(), reporter).await?;
    let in_words = |release: &Release, margin: &str| {
        let lines =
            release.describe(&release.permissions()).into_iter().map(|statement| format!("{margin}  {statement}\n"));
        format!("{margin}{} can:\n{}", release.name(), lines.collect::<String>())
    };
    let Some(account) = account else {
        let describe = |release: &Release| {
            let permissions = release.permissions();
            json!({"name": release.name(), "inWords": release.describe(&permissions), "rules": permissions.rules, "powers": permissions.powers})
        };
        let text = || releases.iter().map(|release| in_words(release, "")).join("\n");
        return output::data(&common.output, &releases.iter().map(describe).collect::<Vec<_>>(), text);
    };
    let objects = releases.iter().flat_map(|release| release.grant_to(account)).unique().collect();
    output::objects(&common.output, objects, &releases.iter().map(|release| in_words(release, "# ")).join(""))
}

fn table(installed: &[Installed]) -> String {
    let row = |addon: &Installed| {
        let state = match addon.stage {
            Stage::Finished => "installed",
            Stage::Started => "unfinished",
            Stage::Applied => "unconfirmed",
            Stage::Removing => "partly removed",
        };
        [
            addon.name.clone(),
            state.into(),
            addon.revision.to_string(),
            if addon.earlier.is_empty() { "-".into() } else { addon.earlier.iter().join(",") },
            addon.objects.to_string(),
            format!("{:.0}", addon.updated),
            addon.source.clone(),
        ]
    };
    output::table(["NAME", "STATE", "REVISION", "EARLIER", "OBJECTS", "UPDATED", "SOURCE"], installed.iter().map(row))
}
