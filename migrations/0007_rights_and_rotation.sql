-- What narrows a person's role: see `Limits` in domain/src/access.rs. A token hands its limits to the key.
ALTER TABLE identities ADD COLUMN limits jsonb NOT NULL DEFAULT '{}';
ALTER TABLE tokens ADD COLUMN limits jsonb NOT NULL DEFAULT '{}';

-- No login to the web page outlasts its person's rights.
CREATE FUNCTION end_login_with_rights() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.expires_at = least(
        NEW.expires_at,
        (SELECT (limits->>'until')::timestamptz FROM identities WHERE key_digest = NEW.key_digest)
    );
    RETURN NEW;
END $$;
CREATE TRIGGER ends_with_rights BEFORE INSERT OR UPDATE ON web_logins
    FOR EACH ROW EXECUTE FUNCTION end_login_with_rights();

-- The host and path of the admin.toml that a controller wrote for this key.
ALTER TABLE identities ADD COLUMN admin_file text;

-- Of the key's newest certificate. Null until one is issued or seen.
ALTER TABLE identities ADD COLUMN certificate_from timestamptz, ADD COLUMN certificate_until timestamptz;

-- `certificate` and `key` are always those of the newest CA, and each rotation counts `generation` up.
-- The last three are set from a rotation until the old CA is retired.
ALTER TABLE authority
    ADD COLUMN generation integer NOT NULL DEFAULT 1,
    ADD COLUMN expires_at timestamptz,
    ADD COLUMN rotated_at timestamptz,
    ADD COLUMN old_certificate text,
    -- The new CA's name and public key, signed by the old CA.
    ADD COLUMN bridge text;

-- The CA that a token pins, and the one that a key's holder is known to trust and to have a certificate from.
ALTER TABLE tokens ADD COLUMN ca_generation integer NOT NULL DEFAULT 1;
ALTER TABLE identities ADD COLUMN ca_generation integer NOT NULL DEFAULT 1;
