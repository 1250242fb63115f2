//! Which installation a payload is for, and who is a stranger to it.

use serde_json::Value;

use super::first_id;

pub(super) struct Organisation {
    /// The team id, or the enterprise id of an org-wide install.
    pub(super) installation: String,
    /// Team and enterprise ids that are known to be this organisation's.
    own_ids: Vec<String>,
    /// In Enterprise Grid, an unknown team may be a sister workspace.
    has_sisters: bool,
}

impl Organisation {
    /// The envelope's own `team_id` can name the other side of a shared channel, so it comes last.
    pub(super) fn of_event(envelope: &Value) -> Option<Self> {
        let authorization = &envelope["authorizations"][0];
        let named = first_id([&authorization["team_id"], &authorization["enterprise_id"]]).is_some();
        let ours = if named { authorization } else { envelope };
        let (team, enterprise) = (first_id([&ours["team_id"]]), first_id([&ours["enterprise_id"]]));
        let in_our_grid = enterprise.as_deref().is_some_and(|id| envelope["enterprise_id"] == id);
        let mut organisation = Self::new(team, enterprise, is_true(&ours["is_enterprise_install"]))?;
        organisation.own_ids.extend(first_id([&envelope["team_id"]]).filter(|_| in_our_grid));
        organisation.has_sisters &= envelope["is_ext_shared_channel"] != true;
        Some(organisation)
    }

    /// For a click, a modal, a shortcut or a command.
    pub(super) fn of_interaction(payload: &Value) -> Option<Self> {
        let org_wide = is_true(&payload["is_enterprise_install"]);
        let team = first_id([&payload["team"]["id"], &payload["team_id"]]);
        let enterprise = first_id([
            &payload["enterprise"]["id"],
            &payload["team"]["enterprise_id"],
            &payload["enterprise_id"],
        ]);
        match first_id([&payload["view"]["app_installed_team_id"]]) {
            // A modal that was opened from the other side of a shared channel describes that side.
            Some(installed) if !org_wide && team.as_ref() != Some(&installed) => {
                Self::new(Some(installed), None, false)
            }
            _ if enterprise.is_none() => {
                Self::new(team.or_else(|| first_id([&payload["user"]["team_id"]])), None, false)
            }
            _ => Self::new(team, enterprise, org_wide),
        }
    }

    fn new(team: Option<String>, enterprise: Option<String>, org_wide: bool) -> Option<Self> {
        let has_sisters = enterprise.is_some();
        let ids = if org_wide { [enterprise, team] } else { [team, enterprise] };
        let own_ids: Vec<_> = ids.into_iter().flatten().collect();
        Some(Self { installation: own_ids.first()?.clone(), own_ids, has_sisters })
    }

    /// `home` is a person's team or enterprise id.
    pub(super) fn is_foreign(&self, home: &str) -> bool {
        !self.own_ids.iter().any(|id| id == home) && (!self.has_sisters || home.starts_with('E'))
    }
}

/// A command's fields are all strings.
fn is_true(value: &Value) -> bool {
    *value == true || *value == "true"
}
