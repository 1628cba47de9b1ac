select 'stalls' as kept_by
