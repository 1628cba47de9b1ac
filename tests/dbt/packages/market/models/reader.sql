select
    (from {{ ref('owners') }}) as bare,
    (from {{ ref('market', 'owners') }}) as own,
    (select kept_by from {{ ref('stalls', 'owners') }}) as theirs,
    (select sum(rent) from {{ ref('rent') }}) as rent,
    (select count(*) from {{ ref('stalls', 'pitches') }}) as pitches,
    (select max(price) from {{ ref('prices') }}) as latest,
    (select max(price) from {{ ref('prices', v=1) }}) as oldest,
    (select max(price) from {{ ref('market', 'prices', version='3') }}) as newest
