use super::limit_flags::LimitFlags;
use crate::connect::Place;
use crate::exit::{BadUsage, Exit};
use crate::show;
use crate::show::list::{Cell, Format};
use anyhow::{Result, ensure};
use janitor_domain::access::{Lift, Limits, Role, User};
use janitor_domain::text::{self, units::Span};
use janitor_proto::v1::access_client::AccessClient;
use janitor_proto::{Wire, v1};

type Access = AccessClient<tonic::transport::Channel>;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a token with which a person runs `janitorctl login`, once
    Add(Add),
    /// List the people who have a certificate, or had one
    List(Format),
    /// Change a person's limits. Those that are not named stay
    Limit(Limit),
    /// Give an operator one more right, until their key is replaced
    Grant(Grant),
    /// Take such a right back
    Ungrant(Grant),
    /// Revoke a person's certificate, their web logins, and the tokens that they made
    Revoke {
        name: String,
        #[command(flatten)]
        why: super::Why,
    },
}

#[derive(clap::Args)]
pub struct Add {
    name: String,
    /// viewer reads; operator also reclaims; admin also forces, resets, and changes policy and identities
    #[arg(long, default_value = "viewer", value_parser = role)]
    role: Role,
    /// How long the token can be used
    #[arg(long, default_value = "24h", value_name = "TIME")]
    expires: Span,
    /// For a new key or role. The person's earlier certificate is revoked when they log in, and their limits stay
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(clap::Args)]
pub struct Limit {
    name: String,
    #[command(flatten)]
    limits: LimitFlags,
    /// Take these limits away: orphans, nodes, labels, until, or all
    #[arg(long, value_delimiter = ',', value_name = "LIMIT")]
    lift: Vec<Lift>,
    #[command(flatten)]
    why: super::Why,
}

janitor_domain::words! {
    Right as "right" {
        Park = "park",
    }
}

#[derive(clap::Args)]
pub struct Grant {
    name: String,
    /// park: to park and unpark
    right: Right,
    #[command(flatten)]
    why: super::Why,
}

/// Offers only people's roles. The controller tells whoever asks for `agent` why not.
fn role(word: &str) -> Result<Role, String> {
    let peoples = [Role::Viewer, Role::Operator, Role::Admin];
    word.parse()
        .or_else(|_| text::words::parse("role", word, &peoples))
}

pub async fn run(place: &Place, command: Command) -> Result<Exit> {
    let mut access = place.access().await?;
    match command {
        Command::Add(arguments) => add(access, arguments).await?,
        Command::List(format) => list(access, format).await?,
        Command::Limit(arguments) => limit(access, arguments).await?,
        Command::Grant(arguments) => grant(access, arguments, true).await?,
        Command::Ungrant(arguments) => grant(access, arguments, false).await?,
        Command::Revoke { name, why } => {
            let request = v1::RevokeUserRequest {
                name: name.clone(),
                reason: why.reason,
            };
            access.revoke_user(request).await?;
            say!("revoked {name}");
        }
    }
    Ok(Exit::Done)
}

async fn add(mut access: Access, add: Add) -> Result<()> {
    let (name, asked) = (add.name, add.limits.limits().map_err(BadUsage)?);
    if !asked.is_none() {
        // An older controller would ignore them, and make a person with no limits.
        let knows_limits = match access.who_am_i(v1::WhoAmIRequest {}).await {
            Err(status) if status.code() == tonic::Code::Unimplemented => false,
            answer => answer?.get_ref().limits.is_some(),
        };
        ensure!(
            knows_limits,
            "the controller is too old to limit a person: upgrade it"
        );
    }
    let request = v1::AddUserRequest {
        name: name.clone(),
        role: add.role.into_wire(),
        lifetime_ms: add.expires.0,
        replace: add.replace,
        limits: asked.into_wire(),
    };
    let made = access.add_user(request).await?.into_inner();
    let (limits, fits_no_node) = (Limits::from_wire(made.limits.clone())?, made.fits_no_node);
    super::token::print(
        made,
        &format!("{name} runs `janitorctl login` and pastes it"),
    )?;
    if !limits.is_none() {
        remark!("{name}'s limits: {}", limits.describe(show::time));
    }
    remark_on_nodes(&name, &limits, fits_no_node);
    Ok(())
}

async fn limit(mut access: Access, limit: Limit) -> Result<()> {
    let (name, set) = (limit.name, limit.limits.limits().map_err(BadUsage)?);
    if set.is_none() && limit.lift.is_empty() {
        let why = "say what to change: --only-orphans, --nodes, --labels, --until or --lift";
        return Err(BadUsage(why.to_owned()).into());
    }
    let request = v1::LimitUserRequest {
        name: name.clone(),
        set: set.into_wire(),
        lift: limit.lift.iter().map(Lift::to_string).collect(),
        reason: limit.why.reason,
    };
    let changed = access.limit_user(request).await?.into_inner();
    let limits = Limits::from_wire(changed.limits)?;
    match limits.is_none() {
        true => say!("{name} has no limits"),
        false => say!("{name}'s limits: {}", limits.describe(show::time)),
    }
    if changed.tokens_revoked > 0 {
        let tokens = text::count(changed.tokens_revoked as usize, "token");
        say!("revoked {tokens} that {name} had made");
    }
    remark_on_nodes(&name, &limits, changed.fits_no_node);
    Ok(())
}

fn remark_on_nodes(name: &str, limits: &Limits, fits_no_node: bool) {
    if fits_no_node {
        remark!("no node fits these limits now: see `janitorctl nodes`");
    }
    if !limits.covers_every_node() {
        remark!("{name} can still read about every node");
    }
}

async fn grant(mut access: Access, grant: Grant, may_park: bool) -> Result<()> {
    let Grant {
        name,
        right: Right::Park,
        why,
    } = grant;
    let request = v1::GrantRequest {
        name: name.clone(),
        may_park,
        reason: why.reason,
    };
    access.grant(request).await?;
    say!(
        "{name} may {}park and unpark",
        if may_park { "" } else { "no longer " }
    );
    Ok(())
}

async fn list(mut access: Access, format: Format) -> Result<()> {
    let listed = access.list_users(v1::ListUsersRequest {}).await?;
    let users = Vec::<User>::from_wire(listed.into_inner().users)?;
    let rows = users.iter().map(row);
    if format.csv {
        // Scripts count the columns of a released CSV.
        let rows = rows.map(|[name, role, created, revoked, ..]| [name, role, created, revoked]);
        return format.print(
            "users",
            &users,
            ["name", "role", "created_at", "revoked_at"],
            rows,
        );
    }
    let columns = [
        "name",
        "role",
        "created_at",
        "revoked_at",
        "rights",
        "admin_file",
    ];
    let mut list = format.begin("users", columns)?;
    list.add(&users, rows)?;
    list.end(serde_json::json!({}));
    Ok(())
}

fn row(user: &User) -> [Cell; 6] {
    let has_ended = user.limits.ended(jiff::Timestamp::now()).is_some();
    let rights = [
        has_ended.then(|| "ended".to_owned()),
        user.may_park.then(|| Right::Park.to_string()),
        (!user.limits.is_none()).then(|| user.limits.describe(show::time)),
    ];
    [
        Cell::of(&user.name),
        Cell::of(user.role),
        Cell::Time(Some(user.created_at)),
        Cell::Time(user.revoked_at),
        Cell::many(rights.into_iter().flatten(), "; ", 200),
        Cell::many(&user.admin_file, "", 80),
    ]
}
