//! Who may call the controller, and how much.

pub mod authority;
pub mod certificate;
pub mod first_admin;
pub mod limits;
pub mod signer;
pub mod site_ca;
