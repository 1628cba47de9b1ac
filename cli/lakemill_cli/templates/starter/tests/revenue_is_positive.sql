-- A test is a query of offending rows. If it finds any, the table is not published.
select * from {{ ref("revenue_by_category") }} where revenue <= 0
