//! A chart's hooks, in Helm's order and with its delete policies.

use careen_core::{Context, Result};
use itertools::Itertools;

use super::Run;
use crate::object::{Fields, Object, Phase};
use crate::plan::{Work, Write};
use crate::{Action, Operation, health};

impl Run<'_> {
    /// Those whose event starts with `when`.
    fn hooks(&self, when: &str) -> Vec<&Write> {
        let mut hooks = Vec::new();
        for change in &self.plan.changes {
            if let (Action::Hook { event }, Work::Write(write)) = (&change.action, &change.work)
                && event.starts_with(when)
            {
                hooks.push(&**write);
            }
        }
        // Helm goes by weight and then name. Among equals, a Job's account and settings are safer made before it.
        hooks.sort_by_key(|Write { object, .. }| {
            (object.hook.as_ref().map(|hook| hook.weight), object.id().phase(), &object.id().name)
        });
        hooks
    }

    pub(super) fn has_hooks(&self, when: &str) -> bool {
        !self.hooks(when).is_empty()
    }

    pub(super) async fn run_hooks(&self, when: &str) -> Result<()> {
        let hooks = self.hooks(when);
        // The hooks of a removal need what it then deletes, so they are always waited for.
        let is_hurried = !self.waiting.for_health && self.plan.operation != Operation::Remove;
        if is_hurried && hooks.iter().any(|hook| health::runs_once(&hook.object)) {
            return self.start_without_waiting(&hooks).await;
        }
        for (index, hook) in hooks.iter().enumerate() {
            if let Err(failure) = self.run_hook(hook).await {
                self.clean_up(&[hook], "hook-failed").await?;
                self.clean_up(&hooks[..index], "hook-succeeded").await?;
                return Err(failure.within(format!("a {when}hook did not succeed")));
            }
        }
        self.clean_up(&hooks, "hook-succeeded").await
    }

    async fn start_without_waiting(&self, hooks: &[&Write]) -> Result<()> {
        let names = hooks.iter().map(|hook| &hook.object).filter(|it| health::runs_once(it)).map(Object::id).join(", ");
        self.reporter.warn(format!("these hooks are started but not waited for: {names}"));
        for hook in hooks {
            self.write(hook, self.is_replaced(&hook.object)).await?;
        }
        Ok(())
    }

    async fn run_hook(&self, hook: &Write) -> Result<()> {
        let stored = self.write(hook, self.is_replaced(&hook.object)).await?;
        if health::runs_once(&hook.object) || hook.object.id().phase() == Phase::Definitions {
            self.until_ready(&[(&hook.object, stored)]).await?;
        }
        Ok(())
    }

    fn is_replaced(&self, object: &Object) -> bool {
        let by_default = object.hook.as_ref().is_some_and(|hook| hook.delete_policies.is_empty());
        self.may_delete(object)
            && (by_default || health::runs_once(object) || has_policy(object, "before-hook-creation"))
    }

    fn may_delete(&self, object: &Object) -> bool {
        object.id().may_be_deleted(&self.plan.release.settings.also_prune)
    }

    async fn clean_up(&self, hooks: &[&Write], policy: &str) -> Result<()> {
        for hook in hooks.iter().rev() {
            if has_policy(&hook.object, policy) {
                self.delete_hook(&hook.object).await?;
            }
        }
        Ok(())
    }

    /// Helm leaves these behind. Here nothing would be left to remember them.
    pub(super) async fn delete_removal_hooks(&self) -> Result<()> {
        for object in &self.plan.release.objects {
            if object.hook.as_ref().is_some_and(|hook| hook.events.iter().any(|event| event.ends_with("-delete"))) {
                self.delete_hook(object).await?;
            }
        }
        Ok(())
    }

    async fn delete_hook(&self, object: &Object) -> Result<()> {
        if self.may_delete(object) && !object.body.asks_to_be_kept() {
            let deleted = self.delete(&object.address, Some(&self.plan.name), None).await;
            deleted.with_context(|| format!("could not delete the hook {}", object.id()))?;
        }
        Ok(())
    }
}

fn has_policy(object: &Object, policy: &str) -> bool {
    object.hook.iter().flat_map(|hook| &hook.delete_policies).any(|own| own == policy)
}
