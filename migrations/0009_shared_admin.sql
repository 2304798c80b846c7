-- The one key in the admin.toml of every controller that runs with --shared-admin. Their folders do not
-- last, and whoever can read this database can make themselves an admin anyway.
CREATE TABLE shared_admin (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    key      text NOT NULL
);
