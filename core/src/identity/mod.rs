//! People: who they are, and what they may do.
//!
//! A credential names a session or an API token, and carries no rights. Those are read from the store at each request,
//! and while a stream is open, so that every change to them takes effect at once.

pub mod accounts;
mod administration;
pub mod api_tokens;
mod authenticator;
mod credentials;
mod first_user;
pub mod grants;
pub mod groups;
mod guesses;
mod openid;
pub mod passwords;
mod second_factor;
pub mod sessions;

pub use self::accounts::{AccountEditor, appoint};
pub use self::administration::{change_account, check_username};
pub use self::authenticator::Authenticator;
pub use self::credentials::{Cookie, Kind, SetCookie, Signer, bearer_token};
pub use self::first_user::{FIRST_USER, Founded, create_first_user, entitle_first_user, reset_first_user};
pub use self::guesses::Origin;
pub use self::openid::{OpenIdAttempt, OpenIdProvider};
pub use self::second_factor::WRONG_CODE;
pub use self::sessions::{COOKIE, NOT_VALID, SessionClaims};
