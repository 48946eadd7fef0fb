-- Billionths of an AI credit, and the money that an agent reported. Each is NULL if not reported.
ALTER TABLE usage ADD COLUMN nano_credits INTEGER;
ALTER TABLE usage ADD COLUMN cost REAL;
-- Empty if the row's costs differ in currency.
ALTER TABLE usage ADD COLUMN currency TEXT;
