with final as (select range as id from range(260000) order by hash(id))

select * from final
