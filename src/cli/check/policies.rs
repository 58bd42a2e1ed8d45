//! Checks the login of `policies.url`, and notes what shows more than a table's policies would.

use super::{CheckFindings, note, ok};
use crate::config::{Access, Config, ResourceConfig};
use crate::postgres::{Catalog, Error};

pub async fn check_login(
    config: &Config,
    catalog: &Catalog,
    findings: &mut CheckFindings,
) -> Result<(), Error> {
    let Some(name) = catalog.login.as_ref().map(|login| &login.role) else { return Ok(()) };
    let Some(login) = catalog.describe_login(name).await? else { return Ok(()) };
    if login.bypasses_policies {
        findings.fault(format!(
            "policies.url logs in as {name}, which bypasses row security, so a function that resets the role would read \
             everything. Use a login with no rights of its own, such as PostgREST's authenticator"
        ));
    }
    if config.policies.anonymous_role.is_some() && config.policies.anonymous_keys.is_empty() {
        note(
            "supabase-js sends its key with every request, and is refused until policies.anonymous_keys has that key",
        );
    }
    for role in config.policies.all_roles() {
        match login.roles.get(role) {
            None if role == name => note(format!("users read as {name}, the login of policies.url itself")),
            None => findings.fault(format!(
                "policies.url logs in as {name}, which cannot become {role:?}. If that role exists, run: GRANT {role:?} TO {name:?};"
            )),
            Some(true) => note(format!("the role {role} bypasses row security, so its users read every row")),
            Some(false) => ok(format!("policies.url can read as {role}")),
        }
    }
    Ok(())
}

/// Notes it if `resource` is open to users without the policies of its table.
pub async fn check_other(catalog: &Catalog, resource: &ResourceConfig) -> Result<(), Error> {
    if !resource.is_read_by_users()
        || resource.read == Access::Policy
        || resource.is_membership
        || resource.function.is_some()
    {
        return Ok(());
    }
    let Some(root) = catalog.describe(resource.table()).await?.0.into_iter().next() else { return Ok(()) };
    let security = catalog.row_security(&root).await?;
    let owner =
        resource.owner.as_ref().filter(|_| resource.read == Access::Owner && resource.member.is_none());
    if !security.shows_all_rows() && !owner.is_some_and(|owner| security.shows_users_their_rows(owner)) {
        let (name, read) = (&resource.name, format!("{:?}", resource.read).to_lowercase());
        let policies = security.describe().join(" ").replace(char::is_control, " ");
        note(format!(
            "resources.{name}: read = {read:?} may show rows that row security hides, which read = \"policy\" would not. {policies}"
        ));
    }
    Ok(())
}
